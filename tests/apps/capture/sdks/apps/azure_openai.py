import openai_sdk
from openai import AzureOpenAI

openai_sdk.client = AzureOpenAI(api_version="2025-04-01-preview", azure_deployment="support-prod")
run = openai_sdk.run
