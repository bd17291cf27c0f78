"""Layers and small pieces of networks. A fast one keeps the plain formula's contract."""
