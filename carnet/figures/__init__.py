"""Drawing captions and their attention."""
