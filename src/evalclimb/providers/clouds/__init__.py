"""Claude on Amazon Bedrock, Google Vertex AI and Microsoft Foundry, through the anthropic SDK's clients for them."""
