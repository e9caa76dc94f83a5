# Like the real script, this needs bash, fails under `set -u` and `set -e`, prints, and leaves a
# trailing colon on a list that was empty.
standin_home=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ @MODERN@ == true ]]; then
  export CMAKE_PREFIX_PATH=$standin_home/lib64/cmake:$CMAKE_PREFIX_PATH
else
  standin_home+=/latest
fi
echo "stand-in toolkit: setting the environment$STANDIN_NEVER_SET"
test -d "$standin_home/driver"

export ASCEND_HOME_PATH=$standin_home
export ASCEND_TOOLKIT_HOME=$standin_home
export ASCEND_AICPU_PATH=$standin_home
export ASCEND_OPP_PATH=$standin_home/opp
export TOOLCHAIN_HOME=$standin_home/toolkit
export PATH=$standin_home/bin:$standin_home/$HOSTTYPE-linux/ccec_compiler/bin:$PATH
export LD_LIBRARY_PATH=$standin_home/lib64:$LD_LIBRARY_PATH
export PYTHONPATH=$standin_home/python/site-packages:$PYTHONPATH
