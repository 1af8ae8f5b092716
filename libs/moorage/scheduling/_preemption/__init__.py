"""Preemption: one search for victims, and the eviction policies that say who may be one."""
