"""The rules of membership and handover. No I/O: the time is always passed in."""
