"""Gradients of small, plain networks on the CPU, found without autograd."""
