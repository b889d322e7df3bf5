"""How far tracks and forecasts are from the truth, or from what came later."""
