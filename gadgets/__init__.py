"""Message types and streaming steps."""
