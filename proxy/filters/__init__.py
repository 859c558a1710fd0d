"""Which objects and which updates a client is sent. No I/O."""
