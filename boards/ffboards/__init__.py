"""The boards that ffedge exports for: their facts, and estimates of what a network costs on them."""

from ffboards.board import Board, BoardError, board_names, load_board

__all__ = ["Board", "BoardError", "board_names", "load_board"]
