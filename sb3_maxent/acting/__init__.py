"""What happens between the actor and the environment while collecting."""
