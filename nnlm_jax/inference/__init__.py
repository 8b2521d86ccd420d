"""What a trained model can be asked: scores, labels, senses, explanations and ARPA files."""
