"""The transition, its proposals and its warm-up, in BlackJAX's conventions."""
