"""Statistics on a trained model: its errors, confidence intervals and the importance of its inputs."""
