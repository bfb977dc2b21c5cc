"""The owner between the envs and the updates: ``Replay`` takes ``Step``s and gives ``Batch``es."""
