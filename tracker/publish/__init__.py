"""From the engine's summaries to messages."""
