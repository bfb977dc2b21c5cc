"""What a Zoo run's folder says: its settings, its record and its logged results. Sweeps and reports both read these."""
