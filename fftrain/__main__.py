from fftrain.cli import main

main(prog_name="fftrain")
