"""What is minimised: losses, links and penalties."""
