"""The application, the front door that every request passes, and TLS."""
