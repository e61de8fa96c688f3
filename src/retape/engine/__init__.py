"""The engine: it alone matches requests and decides order. Seams, servers and workflows are its clients."""
