"""Rewrite the manual's tables and pictures: ``python -m tools.manual``."""

from tools.manual import pictures
from tools.manual.pages import PAGES, filled

for page in PAGES:
    page.write_text(filled(page.read_text()))
pictures.draw_activations()
pictures.draw_speed_against_error()
pictures.draw_gpu_bandwidth()
