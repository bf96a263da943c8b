"""Incidents and health alerts, as state machines without I/O or a clock."""
