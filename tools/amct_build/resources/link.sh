#!/bin/sh
# Runs a link command for ops_build, and does two things on the way.
#
# It records what the linker reads, under $AMCT_LINK_READS. Every linker has --trace, where
# --dependency-file needs binutils 2.35.
#
# It keeps the build machine's folders out of a library's RUNPATH. Patching them out afterwards
# would leave their length in the file and their hash in its build id.

output= shared= previous=
for word do
  [ "$previous" = -o ] && output=$word
  [ "$word" = -shared ] && shared=yes
  previous=$word
done
[ -n "$output" ] && [ -n "$AMCT_LINK_READS" ] || exec "$@"

set -f
newline='
'

# Succeeds if $1 lies in one of the folders in $2, and sets $rest to the path from there.
inside() {
  IFS=$newline
  for folder in $2; do
    case $1/ in "$folder"/*) rest=${1#"$folder"}; return 0 ;; esac
  done
  return 1
}

runpath= lookup=
sort_entries() {
  IFS=:
  for entry in $1; do
    if inside "$entry" "$AMCT_LINK_SITES"; then
      lookup=$lookup:$entry
      entry='$ORIGIN/../..'$rest
    elif inside "$entry" "$AMCT_LINK_PRIVATE"; then
      lookup=$lookup:$entry
      entry=
    fi
    runpath=${runpath:-\$ORIGIN}
    case :$runpath: in *:"${entry:-\$ORIGIN}":*) ;; *) runpath=$runpath:$entry ;; esac
  done
}

if [ -n "$shared" ]; then
  pending=
  for word do
    shift
    case $pending$word in
      -Wl,-rpath | -Wl,--rpath) pending=$word ;;
      -Wl,-rpath-Wl,* | -Wl,--rpath-Wl,*) sort_entries "${word#-Wl,}"; pending= ;;
      -Wl,*rpath[,=]*,-*) set -- "$@" "$word" ;; # other options share the word: left to patchelf
      -Wl,-rpath[,=]* | -Wl,--rpath[,=]*) sort_entries "${word#-Wl,*rpath?}" ;;
      *) set -- "$@" ${pending:+"$pending"} "$word"; pending= ;;
    esac
  done
  [ -z "$runpath" ] || set -- "$@" "-Wl,-rpath,$runpath"
  [ -z "$lookup" ] || set -- "$@" "-Wl,-rpath-link,${lookup#:}"
fi

reads=$AMCT_LINK_READS/${output##*/}.txt
printf '%s\n' "$PWD" "$@" >>"$reads" || exit
exec "$@" -Wl,--trace >>"$reads"
