"""What the seams for one protocol share. Like seams, these use only the port."""
