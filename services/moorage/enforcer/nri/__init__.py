"""A plugin for the container runtime's Node Resource Interface."""
