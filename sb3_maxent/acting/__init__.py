"""The two owners on the envs' side: the ``Controller`` chooses actions, and the ``Collector`` makes ``Step``s of them."""
