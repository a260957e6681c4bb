"""The one engine, for every device, protocol and kind of shape.

Batch -> selection -> pairs -> matching -> Outcomes -> ranking -> curves -> averages
"""
