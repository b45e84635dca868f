"""What a campaign tries: its opening, its rounds, corrections, and the trimming of its champion."""
