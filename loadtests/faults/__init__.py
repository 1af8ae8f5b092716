"""Breaks a whole installation again and again under pod churn, while an independent checker watches."""
