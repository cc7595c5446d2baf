"""How fits are computed."""
