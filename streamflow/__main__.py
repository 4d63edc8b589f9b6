from streamflow.cli import main

main(prog_name="streamflow")
