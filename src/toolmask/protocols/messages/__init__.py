"""Anthropic's Messages, which is also the body of Bedrock's InvokeModel for Claude."""
