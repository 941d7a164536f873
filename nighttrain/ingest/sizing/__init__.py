"""How many data nodes keep the trainers busy, and whether to hold them or let them come and go."""
