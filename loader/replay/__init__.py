"""Transitions and fragments for off-policy and on-policy learning."""
