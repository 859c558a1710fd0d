"""Answering a member's requests: who is asking, what it may read, and the fence on its writes."""
