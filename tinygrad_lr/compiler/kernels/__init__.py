"""From a program to fused loops and products on strided memory."""
