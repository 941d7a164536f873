"""The user's own scripts as stages: their settings, how they are launched, and what is learnt from them."""
