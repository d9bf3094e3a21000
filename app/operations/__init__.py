"""Operations that need the detector, for the command line and for jobs."""
