"""Whisper (Radford et al., 2022), as it is published or tuned.

model     its settings, loss and predictions
encoder   the encoder, with less work on the silence that fills a window
decoder   the decoder's layers
search    the greedy search for a transcript
tokens    the tokenizer, and the prompt that names the language
times     each word's start and end, from the decoder's attention
"""
