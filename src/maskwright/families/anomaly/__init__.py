"""Anomaly detection: how far each patch of an image lies from the patches of sound parts.

A frozen backbone describes each patch. As in PatchCore (Roth et al., 2022) and AnomalyDINO (Damm
et al., 2025), a bounded memory holds patches of sound parts. If defects are labelled, a small head
learns them from the same features. The distance and the head's logit are the two *cues*. Each is
measured in standard deviations above the highest value in a typical held-out sound image, and a
patch's *heat* is the higher of the two.
"""
