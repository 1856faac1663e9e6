# Starting ranks on this host alone, as any user and on however few cores.
# shellcheck shell=bash

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_plm_rsh_agent=false OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_odls_base_sigkill_timeout=0
# Open MPI does not free all that it allocates.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0

# two_nccl_ranks COMMAND...: NCCL takes two ranks on one GPU if each claims a host of its own.
two_nccl_ranks() {
  NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 mpirun -n 1 env NCCL_HOSTID=first "$@" : \
    -n 1 env NCCL_HOSTID=second "$@"
}
