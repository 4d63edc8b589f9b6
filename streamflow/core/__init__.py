"""What every other package stands on: errors, packets, the clock and the thread hand-off."""
