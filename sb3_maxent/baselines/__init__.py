"""Algorithms to compare against, which neither SB3 nor its contrib package has."""
