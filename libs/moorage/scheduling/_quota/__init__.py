"""Queues: their tree, what each uses, and the rules for admission, order and reclaim that follow from that."""
