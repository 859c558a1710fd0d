"""The proxy as a server: routing each request, and the three routes."""
