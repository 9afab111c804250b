"""What is stored: checkpoints, their migrations, and run folders."""
