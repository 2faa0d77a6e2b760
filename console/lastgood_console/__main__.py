from lastgood_console.cli import main

main()
