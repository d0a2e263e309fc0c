complete -c clutch -f -n __fish_use_subcommand -a '(clutch complete)'
complete -c clutch -n 'not __fish_use_subcommand' -a '(clutch complete (commandline -opc)[2])'
