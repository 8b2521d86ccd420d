"""What models are built from: heads, trees, noise, row updates and fused products."""
