"""Controllers: the upkeep that the planner does between scheduling attempts."""
