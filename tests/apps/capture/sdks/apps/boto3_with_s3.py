import boto3


def run(way):
    boto3.client("s3").get_object(Bucket="prompts", Key="system")["Body"].read()
    messages = [{"role": "user", "content": [{"text": "oak"}]}]
    reply = boto3.client("bedrock-runtime", "us-east-1").converse(modelId="amazon.nova-micro-v1:0", messages=messages)
    return reply["output"]["message"]["content"][0]["text"]
