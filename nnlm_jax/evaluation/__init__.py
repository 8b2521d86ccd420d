"""How good a model is: the measures, the test sets, and the text that a model may be scored on."""
