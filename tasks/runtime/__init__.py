"""What the stages share: launching, tracking, and keeping their outputs."""
